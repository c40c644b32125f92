from pnn_dist.cli import main

main()
