"""FAST-NN: the compiled network, its training and the scikit-learn estimators."""
