"""Window classification: `fitting.fit` gives a `trained.TrainedClassifier`. Nothing here touches a file."""
