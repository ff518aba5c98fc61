"""What has been learned: the committed files of a `.judgment/` folder."""
