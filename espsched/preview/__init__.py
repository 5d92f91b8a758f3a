"""Tables and charts of plans, logs and forecasts."""
