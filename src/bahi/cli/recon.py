"""bahi recon"""

from cyclopts import App

from bahi.cli.inspecting import inspect

recon = App(name="recon", help="Reconcile the ledger with providers' reports and bank statements.")
recon.command(inspect)
