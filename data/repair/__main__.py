import os
import sys

if __name__ == "__main__":
    # The code under test may iterate over a set, and the hash seed is fixed only at start-up.
    if os.environ.get("PYTHONHASHSEED") != "0":
        command = [sys.executable, "-B", "-m", __package__ or "repair"]
        os.execve(sys.executable, command, {**os.environ, "PYTHONHASHSEED": "0"})
    sys.dont_write_bytecode = True

    from .roles import main

    main()
