"""Who must answer, and what did they say?"""
