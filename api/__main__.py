import sys

if __name__ == "__main__":
    # `python -m` puts the working directory first, where a file among untrusted data could replace a library.
    if not sys.flags.safe_path:
        del sys.path[0]

    from spikegate.cli import main

    main()
