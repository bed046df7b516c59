"""`python -m jaxsid`."""

from jaxsid.cli import main

if __name__ == "__main__":
    main()
