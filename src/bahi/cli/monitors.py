from cyclopts import App

monitors = App(name="monitors")
