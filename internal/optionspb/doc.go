// Package optionspb holds the options in which the .proto files declare operations and rules.
package optionspb
