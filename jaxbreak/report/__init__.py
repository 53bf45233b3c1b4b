"""From records to what people read: terminal tables, CSV files, figures and one HTML
page.
"""
