from cyclopts import App

feed = App(name="feed")
