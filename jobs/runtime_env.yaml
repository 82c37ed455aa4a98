# For `ray job submit --runtime-env jobs/runtime_env.yaml`, run in the folder that holds jobs/, the team and the data.
# Never put a key here: Ray logs this file's content and shows it in the list of jobs. Use jobs/keys.py.
working_dir: .
excludes:
  - .env*
  - .git
  - .venv
  - store          # the replies of local runs
  - /beam_ray      # in a clone; the nodes have it installed, as cluster.yaml does
  - /actors
env_vars:
  PYTHONUNBUFFERED: "1"
# pip: [some-package]   # whatever the team's own Python code imports
