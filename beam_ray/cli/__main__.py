from beam_ray.cli import main

main()
