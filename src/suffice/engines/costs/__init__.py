"""The parts of a `CostSearch` that need only the interface of an `Engine`."""
