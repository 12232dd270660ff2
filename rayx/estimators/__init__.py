"""Fitted models of scikit-learn, XGBoost and LightGBM, as networks that rayx can modulate."""
