- id: jobmatrix-validate
  name: jobmatrix validate
  description: Check the batches, learning rates and allocations of training scripts, configs, manifests and CI jobs.
  entry: jobmatrix validate --changed
  language: python
  files: \.(ya?ml([.-](j2|jinja2?|tpl|tmpl|template))?|json|toml|sh|bash|sbatch|slurm|sub)$
  # One process sees every file, so an included file is checked with its templates.
  require_serial: true

- id: jobmatrix-render
  name: jobmatrix render --check
  description: Fail when a generated pipeline is stale. Give the spec and -o FILE as args.
  entry: jobmatrix render --check
  language: python
  files: \.(ya?ml|json|j2)$
  pass_filenames: false
