"""The methods that the paper compares with: MIMLSVM, MIMLSVM+ and MIMLBOOST."""
