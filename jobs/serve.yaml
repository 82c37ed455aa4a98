# From the root of a clone, with a cluster running:  serve deploy jobs/serve.yaml
# To try it on this machine:                         serve run jobs/serve.yaml
#
# Keys never go in this file, since the dashboard shows it. Set them in the environment that starts Ray on each node.
http_options:
  host: 127.0.0.1   # Serve's own default is 0.0.0.0. Other machines are answered only if BEAM_RAY_API_KEY is set.
  port: 8000

applications:
  - name: team
    route_prefix: /
    import_path: beam_ray.serve:build_app
    logging_config: {enable_access_log: false}
    args:
      # Put your run/team.json here: a path on the cluster, absolute or from the folder that Ray was started in.
      # Overwrite that file, or name another and deploy again, and the new team rolls out.
      team: beam_ray/demo/team.yaml
      replicas: 1
      max_replicas: 4
      max_requests: 256
