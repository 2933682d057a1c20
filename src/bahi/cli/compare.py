from cyclopts import App

compare = App(name="compare")
