def command() -> None:
    """List cameras and capture cards."""
    from streamseg.video.cameras import is_access_denied, list_cameras

    lines = [
        f"{index}: {name} ({device}{', permission denied' * is_access_denied(device)})"
        for index, (device, name) in enumerate(list_cameras())
    ]
    print("\n".join(lines) or "No cameras found")
