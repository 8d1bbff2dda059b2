"""Gaussian sums in linear time: spread onto a lattice, filter it, read it back, bound the error.

docs/accuracy.md has the argument.

The methods
    fixed                 Gaussians of one width, and their derivatives
    adaptive              Gaussians with a width for each sample
    exponential           the exponential kernel

One axis, before any data are seen
    separable             a kernel as sums of products of functions of one axis
    splines               what a filter does between two B-splines
    filters               the taps for one function, and a table of their error
    envelopes             taps that stay above or below a function
    filter_bank           all the taps for one job at one cell size, and their error bound
    width_interpolation   a Gaussian of any width from a few fixed ones, for `adaptive`
    scale_mixture         the exponential as a sum of Gaussians, for `exponential`

Planning
    patches               one lattice's place and size
    layouts               a job's patches, and the plan that is made of them
    patch_search          chooses them for `fixed`
    width_groups          chooses them for `adaptive`

Running
    membership            finds the samples or points in each of several patches
    sharing               gives the cores to a large patch or width, or a small one to each
    tiles                 sorts samples or points within a patch, for the CPU's cache and its cores
    spreading             samples onto nodes
    fields                nodes through the filters, and the cache of the results
    fixed_fields          the fields of one patch, for `fixed`
    certificate           the bound on the error in each part of a patch
    reading               nodes onto points
"""
