"""The HTTP app. Routes hold no arithmetic; that is in the stages beside this package."""
