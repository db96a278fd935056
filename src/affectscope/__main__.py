from affectscope.cli import main

main()
