"""From options to rows: selection, views, order and the batch producer."""
