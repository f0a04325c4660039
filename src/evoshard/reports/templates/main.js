
unpack(byId("data")).then(async ({ figures, table, packSize }) => {
  const open = makeDrawer(packSize);
  if (table.rows.length) makeTable(table, open);
  await drawCharts(figures, (number) => open(table.rows[number]));
  document.body.ariaBusy = "false";
});
