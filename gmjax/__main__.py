from gmjax.cli import main

main()
