"""The runner that grades any client against `spec/cases`, and its reports."""
