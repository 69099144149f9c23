"""What a study will take, worked out from its stages without computing any."""
