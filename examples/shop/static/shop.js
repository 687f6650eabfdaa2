const $ = (selector, within = document) => within.querySelector(selector);
const money = cents => (cents / 100).toLocaleString("en", { style: "currency", currency: "EUR" });
const count = (n, noun) => `${n} ${noun}${n === 1 ? "" : "s"}`;
const moment = text => new Date(text).toLocaleString(undefined, {
  month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23",
});

const basket = new Map();  // Quantities by product id.
let cards = [];
let chosenOrder = null;

// Drawing

// Never innerHTML: a name is whatever a user typed.
function setText(element, text) {
  if (element.textContent !== String(text)) element.textContent = element.dataset.value = text;
}

// Makes the list `#name` show these rows. A row keeps its element, so a live change does not move the keyboard's focus.
function list(name, rows, keyOf, textsOf, wire) {
  const parent = $(`#${name}`);
  const keys = rows.map(row => String(keyOf(row)));
  const existing = new Map([...parent.children].map(element => [element.dataset.key, element]));
  for (const [key, element] of existing) if (!keys.includes(key)) element.remove();
  rows.forEach((row, at) => {
    const element = existing.get(keys[at]) ?? $(`#${name}-row`).content.firstElementChild.cloneNode(true);
    element.dataset.key = keys[at];
    if (parent.children[at] !== element) parent.insertBefore(element, parent.children[at] ?? null);
    for (const [field, text] of Object.entries(textsOf(row))) {
      setText($(`[data-text=${field}]`, element) ?? element, text);
    }
    wire?.(element, row);
  });
}

// A button that is off keeps the focus, as a disabled one would not. A double click acts once.
function button(element, label, action, on = true) {
  element.ariaLabel = label;
  element.ariaDisabled = !on;
  element.onclick = async () => {
    if (!on || element.ariaBusy) return;
    element.ariaBusy = true;
    setText($("#problem"), "");
    await action().catch(complain);
    element.ariaBusy = null;
  };
}

function complain(error) {
  setText($("#problem"), error.message);
}

async function request(method, path, body) {
  const options = { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, options).catch(() => { throw new Error("The shop does not answer."); });
  const answer = await response.json().catch(() => null);
  if (response.ok) return answer;
  throw new Error(answer?.detail ?? `The shop answered ${response.status}.`, { cause: response.status });
}

// Reads for one panel. Each starts when the one before has ended, so an old answer never replaces a newer one.
function reader(read) {
  let last = Promise.resolve(), waiting = false;
  return () => {
    if (!waiting) last = last.then(() => { waiting = false; return read(); }).catch(complain);
    waiting = true;
    return last;
  };
}

async function rename(label, name, save) {
  setText($("#name-label"), label);
  $("#name").value = name;
  $("dialog form").onsubmit = () => { save($("#name").value).catch(complain); };
  $("dialog").showModal();
  $("#name").select();
}

// The panels

function showProducts() {
  list("products", cards, card => card.id, card => ({
    title: card.title,
    seller: card.seller,
    price: money(card.price),
    stock: card.stock ? `${card.stock} in stock` : "sold out",
    rating: card.reviews ? `★ ${card.stars.toFixed(1)} from ${count(card.reviews, "review")}` : "No reviews",
  }), (element, { id, title, stock }) => {
    const held = basket.get(id) ?? 0;
    button($(".add", element), `Add to basket: ${title}`, async () => {
      basket.set(id, held + 1);
      showProducts();
    }, held < stock);
    button($(".rename", element), `Rename ${title}`, () =>
      rename("The product's new title", title, title => request("PATCH", `products/${id}`, { title })));
    for (const star of element.querySelectorAll("[data-stars]")) {
      const stars = Number(star.dataset.stars);
      star.title = `Give it ${count(stars, "star")}`;
      button(star, `Give ${title} ${count(stars, "star")}`, () =>
        request("PUT", `products/${id}/reviews/${$("#customer").value}`, { stars }));
    }
  });

  const held = cards.filter(card => basket.has(card.id));
  const total = held.reduce((sum, card) => sum + card.price * basket.get(card.id), 0);
  const lines = held.map(card => `${basket.get(card.id)} × ${card.title}`).join(", ");
  setText($("#basket-text"), held.length ? `${lines}: ${money(total)}` : "Your basket is empty.");
  button($("#empty"), null, emptyBasket, held.length > 0);
  button($("#order"), null, placeOrder, held.length > 0);
}

async function emptyBasket() {
  basket.clear();
  showProducts();
}

async function placeOrder() {
  const lines = [...basket].map(([product_id, quantity]) => ({ product_id, quantity }));
  chosenOrder = (await request("POST", "orders", { customer_id: Number($("#customer").value), lines })).id;
  await emptyBasket();
  await readOrders();  // The order is there, because the shop answered only when its views had it.
}

const readOrders = reader(async () => {
  const customer = $("#customer").value;
  const orders = customer ? await request("GET", `customers/${customer}/orders`) : [];
  const shown = (orders.find(order => order.id === chosenOrder) ?? orders[0])?.id;
  list("orders", orders, order => order.id, order => ({
    summary: `${count(order.items ?? 0, "item")}, ${money(order.total)}`,
    placed: moment(order.placed_at),
    status: order.status,
  }), (element, { id, status, total }) => {
    const open = $(".open", element);
    open.ariaPressed = id === shown;
    button(open, null, () => {
      chosenOrder = id;
      return readOrders();
    });
    for (const [action, label] of [["pay", "Pay"], ["cancel", "Cancel"]]) {
      const control = $(`.${action}`, element);
      if (status !== "placed" && control === document.activeElement) open.focus();
      control.hidden = status !== "placed";
      button(control, `${label} the order of ${money(total)}`, async () => {
        await request("POST", `orders/${id}/${action}`);
        chosenOrder = id;
        await readOrders();
      });
    }
  });
  // Each view is updated by itself, so an order may be listed before it has a document. The stream tells when it has.
  const order = shown && await request("GET", `orders/${shown}`).catch(error => {
    if (error.cause !== 404) throw error;
  });
  setText($("#document"), order ? format(order) : "");
});

// JSON with each of the order's lines on one line. A string holds no raw line break, so none is touched.
function format(order) {
  return JSON.stringify(order, null, 2).replace(/\n {6}|\n {4}(?=})/g, " ");
}

const panels = {
  product_cards(rows) {
    cards = rows.sort((a, b) => a.id - b.id);
    showProducts();
  },

  customer_orders: readOrders,
  order_documents: readOrders,

  seller_revenue(rows) {
    rows.sort((a, b) => b.day.localeCompare(a.day) || a.seller_id - b.seller_id);
    list("revenue", rows.slice(0, 20), row => [row.seller_id, row.day], ({ day, seller, items, revenue }) => (
      { day, seller, items, revenue: money(revenue) }
    ));
  },

  latest_orders(rows) {
    rows.sort((a, b) => a.customer_id - b.customer_id);
    list("latest", rows, row => row.customer_id, row => ({
      customer: row.customer,
      placed: row.order_id ? moment(row.placed_at) : "",
      status: row.status ?? "none",
      total: row.order_id ? money(row.total) : "",
    }));
    list("customer", rows, row => row.customer_id, row => ({ name: row.customer }), (option, row) => {
      option.value = row.customer_id;
    });
  },

  sold_out(rows) {
    const hadFocus = $("#sold-out").contains(document.activeElement);
    list("sold-out", rows.sort((a, b) => a.id - b.id), row => row.id, ({ title, seller }) => ({ title, seller }),
      (element, { id, title }) => button($(".restock", element), `Restock 10 of ${title}`, () =>
        request("POST", `products/${id}/restock`, { quantity: 10 })));
    if (hadFocus && !$("#sold-out").contains(document.activeElement)) $("#sold-out-title").focus();
  },
};

function listen() {
  const events = new EventSource("events");
  let lost;
  events.onmessage = ({ data }) => {
    const { changed, solid } = JSON.parse(data);
    clearTimeout(lost);
    lost = null;
    for (const [view, rows] of Object.entries(changed)) panels[view](rows);
    setText($("#state"), solid ? "live" : "catching up");
  };
  events.onerror = () => {
    // The server ends each stream after a while, so a short break is no news.
    lost ??= setTimeout(() => setText($("#state"), "reconnecting"), 1500);
    // A browser reconnects by itself, except after an HTTP error.
    if (events.readyState === EventSource.CLOSED) setTimeout(listen, 2000);
  };
}

$("#customer").onchange = readOrders;
$("#keep").onclick = () => $("dialog").close();
$("#problem").onclick = () => setText($("#problem"), "");
button($("#rename-customer"), "Rename this customer", () => rename(
  "Your new name", $("#customer").selectedOptions[0].text,
  name => request("PATCH", `customers/${$("#customer").value}`, { name }),
));
listen();
