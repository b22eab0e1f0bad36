"""The runner: the program that submits, follows and supervises jobs.

`render -o` copies this folder to `.jobmatrix/`, and it runs on login and compute nodes that have
nothing installed. So it imports only the standard library and itself, and works on Python 3.9.
"""
