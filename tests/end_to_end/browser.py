"""What the tests of the web page share."""

MARKUP = "<img src=x onerror=alert(1)></script><b>"


def address(headway):
    return headway("ui", "--no-open").stdout.strip()
