from judgment_graph.cli import main

main()
