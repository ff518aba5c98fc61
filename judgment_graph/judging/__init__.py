"""Is it done?"""
