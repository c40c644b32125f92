"""Rules that people can read: optimal trees and logistic rules."""
