def rewriter_of(lab):
    """With the study's own instruction, and no examples."""
    return lab.rewriter(lab.stimuli.rewrite_instruction)
