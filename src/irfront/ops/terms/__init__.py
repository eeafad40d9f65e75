"""What formulas share: functions of terms."""
