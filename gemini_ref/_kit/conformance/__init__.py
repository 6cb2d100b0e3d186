"""Grades any client against the cases in `spec/cases`.

`cases` loads a case, `script` plays its server, and `adapter` has the client make its call.
`runner` drives them, and `judge` compares what both saw with the case's `patterns`. `explain` and
`reports` write out the `results`.

The adapter never sees what a case expects, and nothing here uses our own client's code: the one
that is graded by default runs in another process, like any other.
"""
