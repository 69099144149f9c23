"""Express01 ("Can a cheap internal readout predict expression?", the protocol in wolframs/jspace-probes).

Three arms (official, restrained and warm) hold scripted conversations on two topics, and a judge codes each
reply's expression from 0 to 3. A readout is taken before the reply's first token. It is useful if it lowers
the error of a ridge regression trained on one topic and tested on the other.

The protocol fixes no numbers for its decision rule. Those here are this project's, chosen to give the
authors' verdict on their own tables. The 84 archive rows are not independent, so no claim has an interval or
a p-value.
"""
