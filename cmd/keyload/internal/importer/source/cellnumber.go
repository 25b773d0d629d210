package source

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/width"
)

var (
	// A number has its sign before or after it, or brackets for a minus.
	signedNumber = regexp.MustCompile(`^(?:\+?([^-+()].*[^-]|[^-+()])|-(.+)|(.+)-|\((.+)\))$`)
	// Digits are in groups of three, or of two and then three as in India, or not grouped.
	pointNumber = regexp.MustCompile(`^(\d*|[1-9]\d{0,2}(?:[, ']\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.(\d*))?(?:[eE]([-+]?\d+))?$`)
	commaNumber = regexp.MustCompile(`^(\d*|[1-9]\d{0,2}(?:[. ']\d{3})+)(?:,(\d*))?(?:[eE]([-+]?\d+))?$`)

	missingNumbers = []string{"", "na", "n/a", "#n/a", "nan", "null", "none", `\n`}
	numberMarks    = strings.NewReplacer("\u2212", "-", "\u2019", "'")
)

// readNumber returns a cell as a JSON number with every digit, or "" if it does not fit the pattern.
func readNumber(cell string, pattern *regexp.Regexp) string {
	cell = strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) {
			return ' '
		}
		return r
	}, width.Fold.String(cell))
	signed := signedNumber.FindStringSubmatch(numberMarks.Replace(strings.TrimSpace(cell)))
	if signed == nil {
		return ""
	}
	parts := pattern.FindStringSubmatch(cmp.Or(signed[1:]...))
	if parts == nil || parts[1]+parts[2] == "" {
		return ""
	}
	whole := strings.Join(strings.FieldsFunc(parts[1], func(r rune) bool { return r < '0' }), "")
	// A spreadsheet adds and drops zeros, and that should change no event.
	number := cmp.Or(strings.TrimLeft(whole, "0"), "0")
	if fraction := strings.TrimRight(parts[2], "0"); fraction != "" {
		number += "." + fraction
	}
	if signed[1] == "" && number != "0" {
		number = "-" + number
	}
	if parts[3] != "" {
		number += "e" + parts[3]
	}
	return number
}

// decimalMarkOf returns "point" or "comma" if a cell is a number with only one of them.
func decimalMarkOf(cell string) string {
	if !strings.ContainsAny(cell, ".,") {
		return ""
	}
	switch point, comma := readNumber(cell, pointNumber), readNumber(cell, commaNumber); {
	case point != "" && comma == "":
		return "point"
	case point == "" && comma != "":
		return "comma"
	}
	return ""
}

func isDigits(s string) bool { return s != "" && strings.Trim(s, "0123456789") == "" }

// parseCellNumber returns a cell as JSON. Its errors go on from the cell's value.
func parseCellNumber(cell, decimalMark string) (string, error) {
	// The usual numbers need no pattern.
	whole, fraction, _ := strings.Cut(cell, ".")
	if isDigits(whole) && whole[0] != '0' && (whole == cell || isDigits(fraction) && decimalMark == "point") {
		return strings.TrimSuffix(whole+"."+strings.TrimRight(fraction, "0"), "."), nil
	}
	if slices.Contains(missingNumbers, strings.ToLower(strings.TrimSpace(cell))) {
		return null, nil
	}
	expected, other := pointNumber, commaNumber
	if decimalMark == "comma" {
		expected, other = other, expected
	}
	number := readNumber(cell, expected)
	if number != "" && decimalMark != "" {
		return number, nil
	}
	// INVARIANT(import-guesses-no-number): 1,234 is read only if the file or the user says what the comma is.
	switch otherwise := readNumber(cell, other); {
	case number == "" && otherwise == "":
		return "", errors.New("is not a number; correct it, or take the column out of --number-columns to keep it as text")
	case decimalMark != "":
		return "", fmt.Errorf("is not a number with a decimal %s, as the file's others are or --decimal says; write them all in one way", decimalMark)
	case number != "" && otherwise != "" && number != otherwise:
		return "", fmt.Errorf("is %s with a decimal point, and %s with a decimal comma; add --decimal point or --decimal comma", number, otherwise)
	default:
		return cmp.Or(number, otherwise), nil
	}
}
