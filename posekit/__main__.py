"""`python -m posekit`, which is also how torchrun and accelerate start it."""

from posekit.cli.app import main

if __name__ == "__main__":
    main()
