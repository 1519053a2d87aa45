OVER: dict = {}


def T(name, default):
    return OVER.get(name, default)
