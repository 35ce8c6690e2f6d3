"""What the report and the labelling page share: the slide's map, the unrolled epidermis, and the colours."""
