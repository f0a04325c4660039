# Each rollout is noted in $PAID, and once $ALLOWED are, the provider is down.
[ "$(wc -l <"$PAID")" -lt "$(cat "$ALLOWED")" ] || exit 75
echo "$EVOSHARD_INSTANCE_ID" >>"$PAID"
echo '{"cost_usd": 0.25}' >"$EVOSHARD_USAGE"
echo "working on $EVOSHARD_INSTANCE_ID"
[ "$EVOSHARD_INSTANCE_ID" = b ] && echo '# no fix' >>calc.py || sed -i 's/a - b/a + b/' calc.py
