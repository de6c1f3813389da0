"""How a study is shown: which arms, under which names, and in which colours and fonts."""
