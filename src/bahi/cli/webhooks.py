from cyclopts import App

webhooks = App(name="webhooks")
