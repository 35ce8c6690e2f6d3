from skincaption.cli import main

main()
