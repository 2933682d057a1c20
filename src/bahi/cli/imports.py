from cyclopts import App

imports = App(name="import")
