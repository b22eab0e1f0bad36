"""Where jobs run: Slurm, Kubernetes or this machine. `registry` lists them.

Nothing is imported here, so that `render` can use one part without loading all the back ends.
"""
