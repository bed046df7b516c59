"""Driving an FMU through FMPy."""

import fmpy
import numpy as np


def started(path, start=0.0):
    description = fmpy.read_model_description(path)
    unit = fmpy.instantiate_fmu(fmpy.extract(path, path.with_suffix("")), description)
    unit.setupExperiment(startTime=start)
    unit.enterInitializationMode()
    unit.exitInitializationMode()
    return unit


def stepped(unit, u, outputs, step, start=0.0):
    inputs, made = list(range(u.shape[1])), []
    for index, row in enumerate(u):
        unit.setReal(inputs, row)
        made.append(unit.getReal([len(inputs) + k for k in range(outputs)]))
        unit.doStep(start + index * step, step)
    return np.array(made)
