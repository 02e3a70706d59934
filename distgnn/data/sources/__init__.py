"""The choices of `data=`. Each reads its files into a RawGraph."""
