def command() -> None:
    """List the shipped models."""
    from streamseg.models.catalog import DEFAULT_MODEL, list_shipped_models, open_model

    for name in list_shipped_models():
        model = open_model(name)
        spec = model.spec
        network = ", ".join([spec.architecture, *(f"{key} {value}" for key, value in spec.arguments.items())])
        print(f"{name}{' (default)' if name == DEFAULT_MODEL else ''}: {spec.description}")
        print(f"  network     {network}")
        print(f"  size        {spec.parameters:,} parameters, {spec.input_size}×{spec.input_size} input")
        print(f"  trained on  {', '.join(spec.training_data)}")
        print(f"  terms       {spec.terms}")
        print(f"  model card  {model.path.with_name('README.md')}")
