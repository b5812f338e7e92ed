from fiddle_ate.cli import main

main()
