"""Checks every endpoint against its rules, and keeps track of the alerts.

Each kind of rule is a module that gives `Finding`s. A pass turns those into alerts that fire once and resolve once.
"""
